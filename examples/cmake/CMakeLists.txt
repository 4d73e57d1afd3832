# An OpenMP offload project with a static library, a shared library and a test. Nothing here knows of offlink:
#
#   LDFLAGS="'-B$(offlink bindir)'" CXX=clang++ cmake -S . -B build
#   cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.20)
project(heat LANGUAGES CXX)

set(OFFLOAD_FLAGS "-fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-pc-linux-gnu"
    CACHE STRING "Where kernels run. The default needs no GPU; try --offload-arch=gfx90a")
add_compile_options(-fopenmp -foffload-lto ${OFFLOAD_FLAGS})
add_link_options(-fopenmp -foffload-lto ${OFFLOAD_FLAGS})
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(stencil STATIC diffuse.cpp material.cpp)
add_library(statistics SHARED statistics.cpp)
add_executable(heat main.cpp)
target_link_libraries(heat PRIVATE stencil statistics)

enable_testing()
add_test(NAME heat_is_conserved COMMAND heat)
