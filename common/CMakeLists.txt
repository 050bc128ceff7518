muster_add_layers(include base token columns arrow wire net transport cuda compute table metrics)
