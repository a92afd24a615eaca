# Finds MLIR, and defines how the compiler's libraries are built with it.
include_guard(GLOBAL)

find_package(MLIR 21.1 REQUIRED CONFIG)

add_library(hpc_mlir INTERFACE)
target_include_directories(hpc_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS}
                                                     ${LLVM_INCLUDE_DIRS})
target_link_libraries(hpc_mlir INTERFACE MLIR LLVM)

# hpc_tablegen(<input.td> <output> <flags>...) writes
# <output> under the generated folder, at this folder's path.
function(hpc_tablegen input output)
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR
             BASE_DIRECTORY ${HPC_SOURCE_DIR} OUTPUT_VARIABLE folder)
  set(path ${HPC_GENERATED_DIR}/${folder}/${output})
  file(MAKE_DIRECTORY ${HPC_GENERATED_DIR}/${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${path}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN}
            ${includes} -I${HPC_SOURCE_DIR} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${input} -o ${path} -d ${path}.d
    DEPENDS ${input}
    DEPFILE ${path}.d
    COMMENT "Generating ${folder}/${output}")
  set(HPC_TABLEGEN_OUTPUTS ${HPC_TABLEGEN_OUTPUTS} ${path} PARENT_SCOPE)
endfunction()

# hpc_tablegen_pair(<input.td> <name> <kind> <flags>...) writes <name>.h.inc and
# <name>.cpp.inc with -gen-<kind>-decls and -gen-<kind>-defs.
macro(hpc_tablegen_pair input name kind)
  hpc_tablegen(${input} ${name}.h.inc -gen-${kind}-decls ${ARGN})
  hpc_tablegen(${input} ${name}.cpp.inc -gen-${kind}-defs ${ARGN})
endmacro()

# hpc_mlir_library(<name> <sources>...): a static library with this folder's
# TableGen outputs and the shared precompiled header. Its time is spent inside
# MLIR and LLVM, so -O1 builds sooner and runs no slower.
function(hpc_mlir_library name)
  add_library(${name} STATIC ${ARGN} ${HPC_TABLEGEN_OUTPUTS})
  target_link_libraries(${name} PUBLIC hpc_mlir)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${HPC_UNITY}
                                           UNITY_BUILD_BATCH_SIZE 16)
  if(name STREQUAL "hpc_dialect")
    target_precompile_headers(${name} PRIVATE
                              ${HPC_SOURCE_DIR}/cmake/MlirPrecompiled.h)
  else()
    target_precompile_headers(${name} REUSE_FROM hpc_dialect)
  endif()
endfunction()
