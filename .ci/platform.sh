# What the scripts in .ci/platforms share. Each defines `set_up`, and then calls `prepare`.

root=$PWD
# Not under XDG_CACHE_HOME, which .ci/run moves.
home=${TENSORTOOL_PLATFORMS:-$HOME/.cache/tensortool-platforms}/$(basename "$0")
# Making bytecode again for each run would take longer than most runs.
unset PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX

# Platforms are set up side by side, and apt fails where it could wait for its lock.
apt-get() { flock --close "$(dirname "$home")/apt.lock" apt-get "$@"; }

# Runs `set_up` in an empty $home, and installs the project's dependencies there. Each step is
# repeated only if what defines it has changed.
prepare() { # WHEEL_PLATFORM SITE_PACKAGES
    mkdir -p "$(dirname "$home")"
    (
        flock 9
        once set-up "$(declare -f set_up install_python)" start_afresh
        once packages "$(<pyproject.toml)$(declare -f install_packages)" install_packages "$@"
    ) 9>"$home.lock" </dev/null >&2 # the caller's streams are for Python
}

once() { # NAME DEFINITION COMMAND...
    [[ -f $home/$1.done && $(<"$home/$1.done") == "$2" ]] && return
    ("${@:3}") 9>&-
    echo "$2" >"$home/$1.done"
}

start_afresh() {
    echo "setting up $home, which takes a minute or two"
    rm -rf "$home"
    mkdir "$home"
    set_up
}

install_python() { # CONDA_PLATFORM
    micromamba create --quiet --yes --prefix "$home/python" --platform "$1" \
        --override-channels --channel conda-forge python=3.12
}

install_packages() {
    source .ci/uv.sh
    uv pip install --quiet --python-platform "$1" --target "$home/python/$2" --python-version 3.12 \
        --only-binary :all: --requirements pyproject.toml --extra all pytest safetensors
}
