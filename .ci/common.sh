# What .ci/run and scripts/test-all share. Both source it from the root of the repository.
unset PYTHONDONTWRITEBYTECODE
export CI=true CARGO_INCREMENTAL=0 NO_GCE_CHECK=true ORT_DISABLE_TELEMETRY=1 TF_CPP_MIN_LOG_LEVEL=3

step() {
  echo "== $1, after $SECONDS s"
}

# Makes the environment .venvs/NAME, unless the same script has made it already.
make_env() {
  local recipe=.ci/envs/$1 env=.venvs/$1
  if ! cmp -s "$recipe" "$env/recipe"; then
    rm -rf "$env"
    "$recipe" "$PWD/$env"
    cp "$recipe" "$env/recipe"
  fi
}

# Runs a command in a network of its own, so that the servers it starts can reach only each other.
isolated() {
  unshare --net --mount sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

# Converts and checks folders of cases with the command that .ci/check-install has installed.
check_cases() {
  python ../shared/check_cases.py target/installed/bin/unmoor "$@"
}
