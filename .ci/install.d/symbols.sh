# shellcheck shell=bash
# Other linkers, debug file tools and openssl for certificates and signatures; and the allocator that one case links.
apt_install dwz libjemalloc-dev lld mold openssl
