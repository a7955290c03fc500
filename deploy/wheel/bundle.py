"""Turns a wheel that was built with the conda toolchain into a manylinux wheel.

Usage: bundle.py WHEEL OUTPUT_FOLDER, with the toolchain's Python. It prints the new wheel's path.

The wheel gets a copy of every library that it needs, except for glibc, libgcc and cuBLAS. A
script's process may hold other versions of the same libraries, such as PyTorch's libstdc++ and
Python's OpenSSL, and the loader would mix those with the copies. So the copies get private file
names and private symbol names.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PLATFORM = "manylinux_2_28_x86_64"
TOOLCHAIN = Path(sys.prefix)
# A process must have only one unwinder, so libgcc comes from the machine, as glibc does.
FROM_THE_MACHINE = re.compile(r"(ld-linux-x86-64|lib(c|dl|m|pthread|rt|gcc_s|cublas|cublasLt))\.so")
# Highway is the exception. It needs a float16 conversion that is new in GCC 12 and never unwinds,
# so it alone gets a copy of libgcc.
HIGHWAY, LIBGCC = "libweir-hwy.so.1", "libweir-gcc_s.so.1"
# These packages are compiled into Weir's own files, so no library's name leads to their licences.
HEADER_PACKAGES = ["cli11", "cpp-httplib", "fast_float", "nlohmann_json", "pybind11", "spdlog"]
# The prefixes of symbol versions. Each replacement is as long as the text that it replaces.
CXX_VERSIONS = {b"GLIBCXX_": b"WEIRCXX_", b"CXXABI_": b"WEIABI_"}
LIBGCC_VERSIONS = {b"GCC_": b"WCC_"}


@dataclass(frozen=True)
class Package:
    """An installed conda package. `folder` holds its files as they were published."""

    name: str
    version: str
    licence: str
    folder: Path
    files: frozenset[str]


def run(program: str, *arguments: str | Path) -> str:
    return subprocess.check_output([TOOLCHAIN / "bin" / program, *arguments], text=True)


def binutil(name: str, *arguments: str | Path) -> str:
    return run(f"x86_64-conda-linux-gnu-{name}", *arguments)


def installed_packages() -> dict[str, Package]:
    packages = {}
    for path in TOOLCHAIN.glob("conda-meta/*.json"):
        record = json.loads(path.read_text())
        packages[record["name"]] = Package(
            record["name"],
            record["version"],
            record.get("license", ""),
            Path(record["extracted_package_dir"]),
            frozenset(record["files"]),
        )
    return packages


def needed(file: Path) -> list[str]:
    """Returns the names of the libraries that `file` loads and that the wheel must supply."""
    names = run("patchelf", "--print-needed", file).split()
    return [
        name
        for name in names
        if not FROM_THE_MACHINE.match(name) or (file.name, private_name(name)) == (HIGHWAY, LIBGCC)
    ]


def private_name(library: str) -> str:
    return f"libweir-{library.removeprefix('lib')}"


def copy_libraries(own: list[Path], lib: Path, packages: list[Package]) -> dict[Path, Package]:
    """Copies all that the `own` files load into `lib`, and returns the package of each copy."""
    copies: dict[Path, Package] = {}
    waiting = list(own)
    while waiting:
        user = waiting.pop()
        for name in needed(user):
            copy = lib / private_name(name)
            if copy in copies:
                continue
            file = str((TOOLCHAIN / "lib" / name).resolve().relative_to(TOOLCHAIN.resolve()))
            owner = next((package for package in packages if file in package.files), None)
            if owner is None:
                sys.exit(f"{user.name} needs {name}, which is not in the toolchain")
            # The published file is used, because the installed one has this machine's paths in it.
            shutil.copy(owner.folder / file, copy)
            copies[copy] = owner
            waiting.append(copy)
    return copies


def exported(file: Path) -> set[str]:
    lines = binutil("nm", "--dynamic", "--defined-only", "--without-symbol-versions", file)
    # Symbols of kind A are the names of versions.
    return {name for _, kind, name in map(str.split, lines.splitlines()) if kind != "A"}


def elf_hash(name: bytes) -> bytes:
    """Returns the System V hash, which a version table stores beside each name."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value.to_bytes(4, "little")


def rename_versions(file: Path, prefixes: dict[bytes, bytes]) -> None:
    """Gives private names to the symbol versions of a bundled library, which patchelf cannot do.

    auditwheel takes any version with the usual name for a demand on the machine's own library.
    """
    data = bytearray(file.read_bytes())
    header = r"\] (\S+) +\S+ +[0-9a-f]{16} ([0-9a-f]+)"
    headers = re.findall(header, binutil("readelf", "--section-headers", "--wide", file))
    sections = {name: int(offset, 16) for name, offset in headers}

    def word(place: int) -> int:
        return int.from_bytes(data[place : place + 4], "little")

    def chain(entry: int, link: int) -> Iterator[int]:
        """Yields the entries of a list. Each has the distance to the next at the offset `link`."""
        yield entry
        while distance := word(entry + link):
            entry += distance
            yield entry

    def rename(name_field: int, hash_field: int) -> None:
        start = sections[".dynstr"] + word(name_field)
        for old, new in prefixes.items():
            if data.startswith(old, start):
                data[start : start + len(old)] = new
        data[hash_field : hash_field + 4] = elf_hash(bytes(data[start : data.index(0, start)]))

    # The offsets are those of Elf64_Verdef, Elf64_Verneed and Elf64_Vernaux in elf.h.
    if ".gnu.version_d" in sections:
        for defined in chain(sections[".gnu.version_d"], link=16):
            rename(name_field=defined + word(defined + 12), hash_field=defined + 8)
    if ".gnu.version_r" in sections:
        for library in chain(sections[".gnu.version_r"], link=12):
            for required in chain(library + word(library + 8), link=12):
                rename(name_field=required + 8, hash_field=required)
    file.write_bytes(data)


def rewrite(file: Path, lib: Path, symbols: set[str], versions: dict[bytes, bytes]) -> None:
    """Makes `file` use the libraries in `lib`, and private names for these symbols and versions."""
    binutil("strip", "--strip-unneeded", file)
    rename_versions(file, versions)
    # The changes are made in one call, because each call can leave an unused copy of the names.
    folders = [os.path.join("$ORIGIN", os.path.relpath(lib, file.parent))]
    before = run("patchelf", "--print-rpath", file).strip().split(":")
    folders += [folder for folder in before if folder.startswith("$ORIGIN/../../nvidia/")]
    changes = ["--set-rpath", ":".join(folders)]
    for name in needed(file):
        changes += ["--replace-needed", name, private_name(name)]
    if file.parent == lib:
        changes += ["--set-soname", file.name]
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} weir_{name}\n" for name in symbols)
        renames.flush()
        run("patchelf", *changes, "--rename-dynamic-symbols", renames.name, file)


def make_private(own: list[Path], copies: list[Path], lib: Path) -> None:
    """Makes these files find each other, and nothing else in a process find them."""
    if "_Unwind_" in binutil("nm", "--dynamic", lib / HIGHWAY):
        sys.exit("this Highway uses the unwinder, so it cannot have a libgcc of its own")
    of_libgcc = exported(lib / LIBGCC)
    symbols = {name for copy in copies if copy.name != LIBGCC for name in exported(copy)}
    # The entry points of Weir's own files are C symbols, and must keep their names.
    symbols |= {name for file in own for name in exported(file) if name.startswith("_Z")}
    for file in own + copies:
        if file.name in (HIGHWAY, LIBGCC):
            rewrite(file, lib, symbols | of_libgcc, CXX_VERSIONS | LIBGCC_VERSIONS)
        else:
            rewrite(file, lib, symbols, CXX_VERSIONS)


def copy_licences(names: set[str], packages: dict[str, Package], folder: Path) -> None:
    index = []
    for package in (packages[name] for name in sorted(names)):
        places = [package.folder / "info/licenses", package.folder / "share/licenses"]
        place = next(filter(Path.is_dir, places), None)
        if place is None:
            sys.exit(f"the package {package.name} has no licence file")
        shutil.copytree(place, folder / package.name)
        index.append(f"{package.name} {package.version}: {package.licence}\n")
    # GCC's libraries come with the text of their exception, but not of the licence that it amends.
    gpl = packages["ld_impl_linux-64"].folder / "info/licenses/COPYING3"
    shutil.copy(gpl, folder / "GPL-3.0.txt")
    (folder / "INDEX.txt").write_text("".join(index))


def bundle(package: Path) -> None:
    """Adds the libraries and their licences to the unpacked Python package."""
    lib = package / "lib"
    lib.mkdir(exist_ok=True)
    own = [package / "bin/weir", *package.glob("_core*.so"), *lib.glob("*.so")]
    packages = installed_packages()
    copies = copy_libraries(own, lib, list(packages.values()))
    make_private(own, list(copies), lib)
    names = {owner.name for owner in copies.values()} | set(HEADER_PACKAGES)
    copy_licences(names, packages, package / "licenses")


def main() -> None:
    wheel, output = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        run("wheel", "unpack", "--dest", scratch / "unpacked", wheel)
        (unpacked,) = scratch.glob("unpacked/*")
        bundle(unpacked / "weir")
        run("wheel", "pack", "--dest-dir", scratch, unpacked)
        # auditwheel has nothing left to add. It sets the tag, or fails if the wheel needs more
        # from a machine than the tag allows.
        options = [f"--plat={PLATFORM}", "--only-plat", "--exclude=libcublas*", "-z9"]
        run("auditwheel", "repair", *options, "-w", scratch / "checked", scratch / wheel.name)
        (checked,) = scratch.glob("checked/*.whl")
        print(shutil.copy(checked, output))


if __name__ == "__main__":
    main()
