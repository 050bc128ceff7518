muster_layer(USES server/dataset
  SOURCES access.c admission.c aggregator.c dataset_events.c dataset_index.c handle.c job_lock.c login.c
          open.c partial_file.c registry.c retention.c session.c tick.c)
