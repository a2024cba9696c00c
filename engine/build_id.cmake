# cmake -DROOT=<folder> -DSOURCES=<file that lists paths under it> -DOUTPUT=<file> -P build_id.cmake
#
# Writes the definition of kBuildId. It depends on the files' contents and their paths from ROOT,
# so two checkouts of one version share their cached kernels.
file(STRINGS ${SOURCES} paths)
set(hashes "")
foreach(path IN LISTS paths)
  file(SHA256 ${ROOT}/${path} hash)
  string(APPEND hashes "${hash} ${path}\n")
endforeach()
string(SHA256 id "${hashes}")
file(WRITE ${OUTPUT}
     "#include \"engine/build_id.h\"\nconst char tilejit::engine::kBuildId[] = \"${id}\";\n")
