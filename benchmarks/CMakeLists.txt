add_subdirectory(peak)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/collectives/CMakeLists.txt)
  add_subdirectory(collectives)
endif()
