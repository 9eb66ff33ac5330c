"""Result file formats, behind one staged-output protocol."""
