# Finds the libraries that a build cannot do without, and names all that are missing in one error.
# Those of a transport, or of pushes from GPUs, are optional, and their folders look for them.
find_package(Threads REQUIRED)
find_package(OpenSSL 3 QUIET)
find_package(PkgConfig QUIET)

set(missing "")

# muster_need(VARIABLE WHAT DEBIAN FEDORA CONDA): notes the package as missing unless VARIABLE is true.
function(muster_need variable what debian fedora conda)
  if(NOT ${variable})
    set(missing "${missing}  ${what}: ${debian} on Debian, ${fedora} on Fedora, ${conda} on conda-forge\n"
      PARENT_SCOPE)
  endif()
endfunction()

muster_need(OPENSSL_FOUND "OpenSSL 3" libssl-dev openssl-devel openssl)

if(NOT MUSTER_LIBRARY_ONLY)
  muster_need(PKG_CONFIG_FOUND "pkg-config, which finds the next four" pkg-config pkgconf pkg-config)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(EVENT QUIET IMPORTED_TARGET libevent_core libevent_extra libevent_pthreads)
    pkg_check_modules(JANSSON QUIET IMPORTED_TARGET jansson)
    pkg_check_modules(UTF8PROC QUIET IMPORTED_TARGET libutf8proc)
    pkg_check_modules(XXHASH QUIET libxxhash>=0.8)
  endif()
  muster_need(EVENT_FOUND libevent libevent-dev libevent-devel libevent)
  muster_need(JANSSON_FOUND Jansson libjansson-dev jansson-devel jansson)
  muster_need(UTF8PROC_FOUND utf8proc libutf8proc-dev utf8proc-devel libutf8proc)
  muster_need(XXHASH_FOUND "xxHash 0.8" libxxhash-dev xxhash-devel xxhash)
endif()

if(missing)
  set(advice "Install them, or name the prefix that has them in CMAKE_PREFIX_PATH.")
  if(NOT MUSTER_LIBRARY_ONLY)
    string(APPEND advice " libworker alone, the C library, needs only OpenSSL: for that, run cmake"
                         " with -DMUSTER_LIBRARY_ONLY=ON.")
  endif()
  message(FATAL_ERROR "Muster needs these packages, which were not found:\n${missing}${advice}")
endif()
