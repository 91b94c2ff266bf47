# The API as the page sees it: JSON with the protos' own field names. Types only.
version: v2
clean: true
inputs:
  - directory: ../../proto
plugins:
  - local: protoc-gen-ts_proto
    out: generated
    strategy: all
    opt:
      - onlyTypes=true
      - outputIndex=true
      - importSuffix=.js
      - snakeToCamel=false
      - stringEnums=true
      - enumsAsLiterals=true
      - useAsyncIterable=true
