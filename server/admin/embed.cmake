# cmake -D DIRECTORY=... -D OUTPUT=... -P embed.cmake
# Writes the C file that holds every file of a directory, as admin.h's `assets`.
file(GLOB_RECURSE names RELATIVE ${DIRECTORY} ${DIRECTORY}/*)
set(arrays "")
set(entries "")
set(index 0)
foreach(name IN LISTS names)
  file(READ ${DIRECTORY}/${name} bytes HEX)
  file(SIZE ${DIRECTORY}/${name} size)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND arrays "static const uint8_t file_${index}[] = {${bytes}0};\n")
  string(APPEND entries "    {\"/${name}\", file_${index}, ${size}},\n")
  math(EXPR index "${index} + 1")
endforeach()
file(WRITE ${OUTPUT} "#include \"server/admin/admin.h\"\n\n${arrays}\n"
                     "const struct asset assets[] = {\n${entries}    {0},\n};\n")
