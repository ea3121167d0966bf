# shellcheck shell=sh
# Installs tools with the machine's package manager. Sourced by scripts/test and .ci/run.

has() {
    command -v "$1" >/dev/null 2>&1
}

# Whether a tool is there. One that is off PATH or has another name is made known to the tests.
found() {
    case $1 in
    redis)
        has "${TENURE_REDIS_SERVER:-redis-server}" && return
        # Some distributions ship Valkey in its place.
        has valkey-server && export TENURE_REDIS_SERVER=valkey-server
        ;;
    postgres)
        has initdb && return
        for bin in /usr/lib/postgresql/*/bin "$(brew --prefix 2>/dev/null)"/opt/postgresql*/bin; do
            [ -x "$bin/initdb" ] && export PATH="$PATH:$bin" && return
        done
        return 1
        ;;
    pgbouncer) has pgbouncer || [ -x /usr/sbin/pgbouncer ] ;;
    # On macOS, native-tls uses the system's own library.
    openssl) [ "$(uname)" = Darwin ] || pkg-config --exists openssl 2>/dev/null ;;
    *) has "$1" ;;
    esac
}

# The packages that provide tool $2 under package manager $1.
packages() {
    case $1:$2 in
    apt-get:cc) echo gcc libc6-dev ;;
    apt-get:openssl) echo pkg-config libssl-dev ;;
    apt-get:redis) echo redis-server ;;
    apt-get:luacheck) echo lua-check ;;
    dnf:openssl) echo pkgconf-pkg-config openssl-devel ;;
    dnf:postgres) echo postgresql-server ;;
    dnf:shellcheck) echo ShellCheck ;;
    brew:postgres) echo postgresql@17 ;;
    *:cc) echo gcc ;;
    *:openssl) echo pkgconf openssl ;;
    *:postgres) echo postgresql ;;
    *) echo "$2" ;;
    esac
}

# Sets $missing to those of the given tools that are not there.
find_missing() {
    missing=
    for tool; do
        found "$tool" || missing="$missing $tool"
    done
}

install_missing() {
    find_missing "$@"
    [ -n "$missing" ] || return 0

    for manager in apt-get dnf brew none; do
        has "$manager" && break
    done
    wanted=
    for tool in $missing; do
        wanted="$wanted $(packages "$manager" "$tool")"
    done
    sudo=
    [ "$(id -u)" = 0 ] || sudo="sudo "
    case $manager in
    apt-get) install="${sudo}apt-get update && ${sudo}env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends$wanted" ;;
    dnf) install="${sudo}dnf install -y$wanted" ;;
    brew) install="brew install$wanted" ;;
    none)
        echo "Install these with your package manager, headers included, then run this again:$wanted" >&2
        exit 1
        ;;
    esac

    echo "Installing what is missing: $install" >&2
    sh -c "$install" || true
    find_missing "$@"
    if [ -n "$missing" ]; then
        printf 'Still missing:%s. Run this, then try again:\n    %s\n' "$missing" "$install" >&2
        exit 1
    fi
}
