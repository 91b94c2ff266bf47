# The release workflow fills in the placeholders and attaches the formula to the release.
class Hermesd < Formula
  desc "Only writer of Hermes Agent's state"
  homepage "@REPOSITORY@"
  url "@SOURCE@"
  sha256 "@SHA256@"
  license "MIT"
  head "@REPOSITORY@.git", branch: "main"

  depends_on "rust" => :build

  def install
    system "cargo", "build", "--profile", "dist", "--locked"
    bin.install "target/dist/hermesd", "target/dist/hermesctl"
    system "packaging/share.sh", bin/"hermesctl", share
  end

  # There is no service block: `hermesctl setup` installs the launchd agent, after the bridge.
  def caveats
    <<~TEXT
      Run `hermesctl setup` now and after each upgrade.
      Run `hermesctl uninstall` before you remove the formula: a bridged Hermes needs its daemon.
    TEXT
  end

  test do
    home = testpath/"hermes"
    system bin/"hermesctl", "--home", home, "setup", "--service", "on-demand", "--no-bridge"
    assert_equal [], JSON.parse(shell_output("#{bin}/hermesctl --home #{home} --json sessions list"))
  ensure
    system bin/"hermesctl", "--home", home, "uninstall", "--yes"
  end
end
