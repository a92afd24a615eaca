# Only C++ unit tests are built; lit and pytest run the tools from bin/.
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/runtime/CMakeLists.txt)
  add_subdirectory(runtime)
endif()
