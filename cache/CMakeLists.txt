find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tilejit_layer(cache
  SOURCES disk_cache.cc entry.cc folder.cc prune.cc settings.cc
  PUBLIC absl::status absl::statusor absl::strings
  PRIVATE absl::cleanup)
target_include_directories(tilejit_cache SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
