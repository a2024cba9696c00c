"""llama.cpp's programs and some models for them, with the plug-in and without."""
