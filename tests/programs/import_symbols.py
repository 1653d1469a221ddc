"""Turns symbols that a library defines into imports, and prints C definitions for them. usage: LIBRARY SYMBOL..."""

import struct
import sys
from pathlib import Path

DYNAMIC_SYMBOLS = 11

path = Path(sys.argv[1])
data = bytearray(path.read_bytes())
(table,), (count,) = struct.unpack_from("Q", data, 40), struct.unpack_from("H", data, 60)
sections = [struct.unpack_from("IIQQQQI", data, table + 64 * nth) for nth in range(count)]
*_, start, length, link = next(section for section in sections if section[1] == DYNAMIC_SYMBOLS)
for at in range(start, start + length, 24):
    name_at, _, _, _, _, size = struct.unpack_from("IBBHQQ", data, at)
    name_at += sections[link][4]
    name = data[name_at : data.index(0, name_at)].decode()
    if name in sys.argv[2:]:
        struct.pack_into("<HQQ", data, at + 6, 0, 0, 0)
        print(f"_Alignas(64) char {name}[{size}];")
path.write_bytes(data)
