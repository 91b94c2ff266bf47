version: v2
clean: true
inputs:
  - directory: ../../proto
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    strategy: all
    opt:
      - outputServices=generic-definitions
      - outputIndex=true
      - outputJsonMethods=false
      - importSuffix=.js
      - useExactTypes=false
      - removeEnumPrefix=true
