# shellcheck shell=bash
# Two runtimes that generate code.
command -v node >/dev/null || apt_install nodejs
command -v javac >/dev/null || apt_install default-jdk-headless
