"""Writes the profile of ncnn, from trials on its real wheels."""
