cmake_minimum_required(VERSION 3.20)
project(unflicker_decoder LANGUAGES CXX)
if(WIN32)
  message(FATAL_ERROR "unflicker requires Linux or macOS. On Windows, use WSL.")
endif()

option(UNFLICKER_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(UNFLICKER_NATIVE_TESTS "Build the C++ tests" OFF)
option(UNFLICKER_MODULE "Build the Python module" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# No contraction: a row must be bit-identical in a tile of any height.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno)
if(UNFLICKER_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

if(UNFLICKER_MODULE)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter)
endif()
find_package(Threads REQUIRED)

# The pythran package ships xsimd's headers, so the build downloads nothing itself.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "from importlib.util import find_spec; print(*find_spec('pythran').submodule_search_locations)"
  OUTPUT_VARIABLE XSIMD_PARENT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
include_directories(src)
include_directories(SYSTEM "${XSIMD_PARENT}")

add_library(decoder STATIC src/decoder.cc src/dense_attention.cc src/kernels/dispatch.cc src/matrix.cc src/model.cc
                           src/output_layer.cc src/output_screen.cc src/screened_output_layer.cc
                           src/tensor_source.cc src/gemm_benchmark.cc src/search.cc src/thread_team.cc
                           src/transformer.cc src/worker.cc)
target_link_libraries(decoder PUBLIC Threads::Threads)

include(CheckCXXCompilerFlag)
# Compiles the kernels with the given flags, if the compiler knows them.
function(add_instruction_set isa)
  list(JOIN ARGN " " flags)
  check_cxx_compiler_flag("${flags}" COMPILES_${isa})
  if(COMPILES_${isa})
    string(REPLACE "_" "-" name ${isa})
    add_library(${isa} OBJECT src/kernels/kernel_table.cc)
    # GCC 12 takes the undefined lanes in its own AVX-512 headers for uninitialised values.
    target_compile_options(${isa} PRIVATE ${ARGN}
                           $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
    target_compile_definitions(${isa} PRIVATE UNFLICKER_ISA=${isa} UNFLICKER_ISA_NAME="${name}")
    target_sources(decoder PRIVATE $<TARGET_OBJECTS:${isa}>)
    target_compile_definitions(decoder PRIVATE UNFLICKER_HAS_${isa})
  endif()
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx_vnni -mavx2 -mfma -mavxvnni)
  add_instruction_set(avx512_vnni -mfma -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon_dot -march=armv8.2-a+dotprod)
endif()

if(UNFLICKER_NATIVE_TESTS)
  file(GLOB test_sources CONFIGURE_DEPENDS ../tests/bias_decoder/native/*_test.cc)
  add_executable(native_tests ${test_sources})
  target_link_libraries(native_tests PRIVATE decoder)
endif()
if(UNFLICKER_MODULE)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_native NO_EXTRAS src/bindings.cc)
  target_link_libraries(_native PRIVATE decoder)
  install(TARGETS _native DESTINATION unflicker/bias_decoder)
endif()
