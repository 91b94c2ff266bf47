# What a gateway needs for its HTTP platform, kept out of the Hermes environments.
if [[ ! -d $TEST_CACHE/aiohttp/aiohttp ]]; then
    uv pip install -q --compile-bytecode --python "$TEST_CACHE/hermes/0.19.0/bin/python" --target "$TEST_CACHE/aiohttp" aiohttp
fi
