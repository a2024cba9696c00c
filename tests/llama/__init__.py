"""The checks of the plug-in that need all of llama.cpp. Each returns whether it passed."""
