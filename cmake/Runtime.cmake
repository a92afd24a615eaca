# How the runtime's code is built. Most of it runs once, and most of the time
# that it takes to compile would go into the same few headers.
include_guard(GLOBAL)

# hpc_build_quickly(<target> [EXCEPT <sources>...]): -O1 and a precompiled
# header, but for the sources that loop over tensors. The target must link
# hpc_artifact.
function(hpc_build_quickly target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCEPT)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_precompile_headers(${target} PRIVATE
                            ${HPC_SOURCE_DIR}/cmake/RuntimePrecompiled.h)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HPC_UNITY}
                                             UNITY_BUILD_BATCH_SIZE 16)
  if(arg_EXCEPT)
    set_source_files_properties(
      ${arg_EXCEPT} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>
                               SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# The code under test is optimised; the tests only need to compile quickly.
function(hpc_build_unit_tests target)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HPC_UNITY})
  target_precompile_headers(
    ${target} PRIVATE ${HPC_SOURCE_DIR}/cmake/RuntimePrecompiled.h
    <gmock/gmock.h>)
endfunction()
