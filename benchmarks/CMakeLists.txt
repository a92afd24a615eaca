add_subdirectory(peak)
add_subdirectory(collectives)
