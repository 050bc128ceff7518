muster_add_layers(include core cuda api formats cli)
