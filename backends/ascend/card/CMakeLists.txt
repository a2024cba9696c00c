find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

tilejit_layer(ascend_card
  SOURCES
    acl.cc bundle.cc card.cc card_backend.cc card_code.cc card_stream.cc device_log.cc
    exchanges.cc process.cc pto_headers.cc quarantine.cc settings.cc status_codes.cc toolchain.cc
    windows.cc
  PUBLIC tilejit_ascend_program tilejit_backend
  PRIVATE
    tilejit_ascend_check tilejit_ascend_comm tilejit_ascend_pto absl::inlined_vector
    ${CMAKE_DL_LIBS})
target_include_directories(tilejit_ascend_card SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
