"""`fastagg compile`."""

from fastagg._cli.console import Result
from fastagg._utils.errors import InputError, counted


def compile() -> Result:
    """Compile every kernel now, as when building an image, so that no later run has to."""
    from fastagg._kernels.compiler import cached_files
    from fastagg._utils.storage import shown
    from fastagg._workflows.warm_up import use_every_kernel

    use_every_kernel()
    files = cached_files()
    if not files:
        raise InputError("Numba's compiler is turned off. Unset NUMBA_DISABLE_JIT.")
    if not all(files.values()):
        raise InputError(
            "the kernels could not be saved. Set NUMBA_CACHE_DIR to a writable folder, both now "
            "and when fastagg is run."
        )
    folders = sorted({str(file.parent) for file in files.values() if file})
    print(f"{counted(len(files), 'kernel')} compiled for this CPU in {shown(', '.join(folders))}.")
    return {"kernels": sorted(files), "folders": folders}
