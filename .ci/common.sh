# What .ci/run and .ci/matrix share. They source it from the checkout's root.
command -v micromamba >/dev/null || { echo "Install micromamba, which fetches Compose and other Pythons." >&2; exit 1; }
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
unset PYTHONDONTWRITEBYTECODE
export PATH="$PWD/.tools/compose/bin:$PATH:$PWD/.tools/kubernetes/bin" VITALS_NO_SKIPS=1
# The pinned images hold Prometheus 3 and a current Alertmanager, which Debian's stable release lacks.
with_newer_prometheus() { PATH="$PWD/.tools/newer/root/usr/bin:$PATH" "$@"; }

conda() { [ -d ".tools/$1" ] || micromamba create --quiet --yes --prefix "$PWD/.tools/$1" --channel conda-forge "${@:2}" >/dev/null; }
apt_install() { $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null; }

# name, Python, Dask
install_version() {
    conda "$1" "$2"
    .venv/bin/uv pip install --quiet --python ".tools/$1/bin/python" --editable . \
        "dask[array,dataframe]$3" "distributed$3" docker pytest pytest-timeout pytest-xdist
    # Compiles only the modules that are used, which is far quicker than all of them.
    ".tools/$1/bin/python" -c 'import dask.array, dask.dataframe, distributed'
}

core_tests() {
    # shellcheck disable=SC2046
    ".tools/$1/bin/python" -m pytest -q -n 6 --dist loadfile -m 'core and not costly and not lengthy' \
        $(grep -lE 'mark\.core' tests/integration/test_*.py) 2>&1 | sed "s/^/[$1] /"
}
