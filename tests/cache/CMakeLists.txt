tilejit_test(cache SOURCES disk_cache_test.cc LIBS tilejit_cache)
