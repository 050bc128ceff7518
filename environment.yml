# All that a build of Muster needs, with every transport. See docs/installing.md.
name: muster
channels:
  - conda-forge # and not `nodefaults`, which conda 26.7 takes for a channel's name
dependencies:
  - python >=3.10,<3.15
  - pip
  - git # for pip install of a git URL
  - gcc
  - binutils
  - sysroot_linux-64 2.28 # what is built on one node then runs on older ones
  - cmake >=3.20
  - ninja
  - pkg-config
  - openssl >=3
  - libevent
  - jansson
  - libutf8proc
  - xxhash >=0.8
  - rdma-core # the verbs transport
  - ucx >=1.13 # the ucx transport
