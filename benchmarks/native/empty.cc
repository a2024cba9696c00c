// Builds a library that has nothing but a soname. See _link_by_path in native.py.
