# What the scripts in .ci/platforms share. Each defines `set_up`, and then calls `set_up_once`.

root=$PWD
# Not under XDG_CACHE_HOME, which .ci/run empties.
home=${TENSORTOOL_PLATFORMS:-$HOME/.cache/tensortool-platforms}/$(basename "$0")
# Making bytecode again for each run would take longer than most runs.
unset PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX

# Runs `set_up` in an empty $home, unless it has finished there for the same steps and requirements.
set_up_once() {
    local stamp
    stamp=$( (declare -f set_up install_python && requirements) | sha256sum)
    mkdir -p "$(dirname "$home")"
    (
        flock 9
        [[ -f $home/ready && $(<"$home/ready") == "$stamp" ]] && exit
        echo "setting up $home, which takes a few minutes" >&2
        rm -rf "$home"
        mkdir "$home"
        # The caller's streams are for Python.
        (set_up) </dev/null >&2 9>&-
        echo "$stamp" >"$home/ready"
    ) 9>"$home.lock"
}

requirements() { sed -n '/^dependencies = /,/^all = /p' pyproject.toml; }

install_python() { # CONDA_PLATFORM WHEEL_PLATFORM SITE_PACKAGES
    micromamba create --quiet --yes --prefix "$home/python" --platform "$1" \
        --override-channels --channel conda-forge python=3.12
    source .ci/uv.sh
    uv pip install --quiet --target "$home/python/$3" --python-platform "$2" --python-version 3.12 \
        --only-binary :all: --requirements pyproject.toml --extra all pytest
}
