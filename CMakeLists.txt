# Builds the parts it is given. backend/ops_parts.py fills these in from the environment.
cmake_minimum_required(VERSION 3.20...3.31)
project(ops LANGUAGES CXX)

set(OPS_NVCC "" CACHE STRING "The nvcc that compiles the kernels; empty for no kernels")
set(OPS_TARGETS "" CACHE STRING "What to compile them for, such as 'sm_80 sm_90 compute_90'")
set(OPS_TORCH_ROOT "" CACHE STRING "The folder with torch's include/ and lib/; empty for no binding")
set(OPS_TORCH_VERSION "" CACHE STRING "That torch's version, such as 2.9")
set(OPS_TORCH_CXX11_ABI "" CACHE STRING "That torch's _GLIBCXX_USE_CXX11_ABI")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Everything these libraries need is loaded before them, and is found by its SONAME.
set(CMAKE_SKIP_RPATH ON)

set(csrc "${PROJECT_SOURCE_DIR}/csrc")

function(ops_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE "${csrc}")
  target_compile_options(${name} PRIVATE -Wall -Wextra "-ffile-prefix-map=${PROJECT_SOURCE_DIR}=.")
  if(WIN32)
    # With MinGW's runtime inside, the DLL needs only what Windows has.
    target_link_options(${name} PRIVATE -s -static LINKER:--no-insert-timestamp)
    set_target_properties(${name} PROPERTIES PREFIX "")
    install(TARGETS ${name} RUNTIME DESTINATION ops/lib)
  else()
    # A build ID would hash the symbol table that is then stripped.
    target_link_options(${name} PRIVATE -s LINKER:--build-id=none "-Wl,--version-script=${csrc}/exports.map")
    target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS} -pthread)
    install(TARGETS ${name} LIBRARY DESTINATION ops/lib)
  endif()
endfunction()

if(OPS_NVCC)
  file(GLOB host_sources CONFIGURE_DEPENDS "${csrc}/*/*.cpp")
  list(FILTER host_sources EXCLUDE REGEX "/binding/[^/]*$")
  ops_library(ops_kernels ${host_sources})
  set_property(SOURCE "${csrc}/launcher/exports.cpp" PROPERTY COMPILE_DEFINITIONS "OPS_TARGETS=\"${OPS_TARGETS}\"")
  target_link_options(ops_kernels PRIVATE LINKER:--no-undefined)

  separate_arguments(gencodes UNIX_COMMAND "${OPS_TARGETS}")
  list(TRANSFORM gencodes REPLACE "^[a-z]+_(.+)$" "-gencode=arch=compute_\\1,code=\\0")

  # Every driver that runs CUDA 13 reads zstd, which makes the wheel a quarter smaller than its own zip does.
  execute_process(COMMAND "${OPS_NVCC}" --version OUTPUT_VARIABLE banner COMMAND_ERROR_IS_FATAL ANY)
  if(banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 13)
    set(compression -Xfatbin=--compress-all --compress-mode=size)
  endif()

  # CMake's CUDA language stays off: it wants a whole toolkit, and CUDA 11 comes as NVRTC alone.
  file(GLOB device_sources CONFIGURE_DEPENDS RELATIVE "${csrc}" "${csrc}/*/*.cu")
  foreach(source IN LISTS device_sources)
    string(REGEX REPLACE "^(.+)/(.+)\\.cu$" "\\1_\\2" module "${source}")
    set(fatbin "${PROJECT_BINARY_DIR}/${module}.fatbin")
    add_custom_command(
      OUTPUT "${fatbin}"
      COMMAND "${OPS_NVCC}" -fatbin -std=c++17 -O3 "-I${csrc}" ${gencodes} ${compression}
              -MD -MF "${fatbin}.d" -o "${fatbin}" "${csrc}/${source}"
      DEPENDS "${csrc}/${source}"
      DEPFILE "${fatbin}.d"
      COMMENT "Compiling ${source} for ${OPS_TARGETS}"
      VERBATIM)
    configure_file("${csrc}/launcher/fatbin.cpp.in" "${module}.cpp" @ONLY)
    target_sources(ops_kernels PRIVATE "${PROJECT_BINARY_DIR}/${module}.cpp")
    set_property(SOURCE "${PROJECT_BINARY_DIR}/${module}.cpp" PROPERTY OBJECT_DEPENDS "${fatbin}")
  endforeach()
endif()

if(OPS_TORCH_ROOT)
  # src/ops/_loader.py looks for these names.
  if(OPS_TORCH_VERSION VERSION_GREATER_EQUAL 2.10)
    set(binding ops_torch_stable)
    set(definitions TORCH_TARGET_VERSION=0x020a000000000000)
  else()
    set(binding "ops_torch${OPS_TORCH_VERSION}_abi${OPS_TORCH_CXX11_ABI}")
  endif()
  ops_library(${binding} "${csrc}/binding/binding.cpp")
  if(OPS_TORCH_VERSION VERSION_GREATER_EQUAL 2.12)
    set_property(TARGET ${binding} PROPERTY CXX_STANDARD 20)
  endif()
  target_compile_definitions(${binding} PRIVATE _GLIBCXX_USE_CXX11_ABI=${OPS_TORCH_CXX11_ABI} ${definitions})
  target_compile_options(${binding} PRIVATE -Os "-ffile-prefix-map=${OPS_TORCH_ROOT}=torch")
  target_include_directories(${binding} SYSTEM PRIVATE "${OPS_TORCH_ROOT}/include")
  target_link_directories(${binding} PRIVATE "${OPS_TORCH_ROOT}/lib")
  # libtorch defines nothing that is used, but it leads the loader to the CUDA half of torch, if there is one.
  target_link_libraries(${binding} PRIVATE -Wl,--push-state,--no-as-needed c10 torch_cpu torch -Wl,--pop-state)
endif()
