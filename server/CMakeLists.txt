muster_add_layers(base journal store launch dataset job recovery connection admin runtime cli)
