{
  "variables": {"werror%": "<!(node -p \"process.env.CI ? 1 : 0\")"},
  "target_defaults": {
    "include_dirs": ["native"],
    "defines": ["_GLIBCXX_ASSERTIONS"],
    "cflags!": ["-O3"],
    "cflags": ["-O2", "-Wall", "-Wextra", "-Wshadow", "-fvisibility=hidden"],
    "cflags_cc!": ["-fno-exceptions", "-std=gnu++17"],
    "cflags_cc": ["-std=c++20", "-fexceptions"],
    "conditions": [["werror==1", {"cflags": ["-Werror"]}]]
  },
  "targets": [
    {
      "target_name": "addon",
      "cflags": ["-isystem", "<!(node -p \"require('path').relative('build', require('node-addon-api').include_dir)\")"],
      "defines": ["NAPI_VERSION=9", "NAPI_CPP_EXCEPTIONS", "NODE_ADDON_API_DISABLE_DEPRECATED"],
      "libraries": ["-ldl"],
      "sources": [
        "native/addon/addon.cc",
        "native/scanner/archive.cc",
        "native/scanner/bitcode.cc",
        "native/scanner/bitstream.cc",
        "native/scanner/elf.cc",
        "native/scanner/folders.cc",
        "native/scanner/offload_binary.cc",
        "native/scanner/source.cc",
        "native/scanner/zstd.cc",
        "native/system/spawn.cc"
      ]
    },
    {
      "target_name": "wire",
      "type": "static_library",
      "sources": ["native/wire/wire.cc"]
    },
    {
      "target_name": "launcher",
      "type": "executable",
      "dependencies": ["wire"],
      # Loading libstdc++ would double the launcher's start-up time.
      "ldflags!": ["-rdynamic"],
      "ldflags": ["-static-libstdc++", "-static-libgcc", "-Wl,--gc-sections", "-s"],
      "sources": [
        "native/launcher/connection.cc",
        "native/launcher/dialogue.cc",
        "native/launcher/installation.cc",
        "native/launcher/jobserver.cc",
        "native/launcher/main.cc"
      ]
    },
    {
      "target_name": "codegen",
      "type": "executable",
      "dependencies": ["wire"],
      "ldflags!": ["-rdynamic"],
      "libraries": ["-ldl"],
      "sources": ["native/codegen/main.cc"]
    }
  ]
}
