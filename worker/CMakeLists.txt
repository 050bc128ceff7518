muster_add_layers(include core sync cuda api formats cli)
