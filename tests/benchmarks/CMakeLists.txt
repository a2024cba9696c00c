tilejit_test(replay SOURCES replay_test.cc ${PROJECT_SOURCE_DIR}/benchmarks/scaling/replay.cc)
