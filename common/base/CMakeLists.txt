muster_layer(USES common/include
  SOURCES buffer.c decimal.c directories.c emit.c error.c flags.c json_string.c launch_marks.c
          launcher.c process_stat.c program.c setting.c slurm_step.c standard_descriptors.c
          text.c text_check.c)
target_link_libraries(${layer} PUBLIC Threads::Threads)
