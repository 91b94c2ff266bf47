# tsc and eslint, against types generated from the protos as they are now.
(cd client/typescript && npm run --silent lint)
(cd client/dashboard && npm run --silent lint)
