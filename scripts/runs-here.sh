# Succeeds if this machine can load the package's native programs: the processor is theirs, and its libraries are new enough.
cd "$(dirname "$0")/.." || exit
libraries=$(LC_ALL=C ldd bin/offlink build/Release/codegen build/Release/addon.node 2>&1) || exit
case $libraries in *"not found"*) exit 1 ;; esac
