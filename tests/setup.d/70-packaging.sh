# What checks the units, the packages, the release workflow and the API's compatibility.
need_debian systemd-analyze systemd
need_debian dpkg-shlibdeps dpkg-dev
need_conda buf buf
need_conda actionlint actionlint
need_conda shellcheck shellcheck
