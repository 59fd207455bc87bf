# shellcheck shell=bash
# Fortran, other linkers, debug file tools and openssl for certificates and signatures; and the allocator that one case links.
apt_install dwz gfortran libjemalloc-dev lld mold openssl
