muster_add_layers(include base token columns wire net transport cuda compute table metrics)
