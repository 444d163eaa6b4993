# shellcheck shell=bash
# What this image is. Nothing of the bundle runs here.
# shellcheck source=containers/checks/common.sh
. "${0%/*}/common.sh"
cd "$results" || exit

uname -m >arch
{
  sed -n 's/^NAME=//p' /etc/os-release | tr -d "\"'" >os-name
  sed -n 's/^VERSION_ID=//p' /etc/os-release | tr -d "\"'" >os-version
  cat /etc/redhat-release >redhat-release
  getconf GNU_LIBC_VERSION >glibc || ldd --version | head -n 1 >glibc
  dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Version}\n' >packages
  rpm --query --all --queryformat 'installed %{NAME} %{EVR}\n' >>packages
  PATH=$PATH:/sbin:/usr/sbin ldconfig -p >known-libraries
  locale -a >locales
} 2>/dev/null

modules_tool >modules-tool
[ -z "$(cat modules-tool)" ] || "$(cat modules-tool)" bash --version >modules-version 2>&1

read_words link-targets
for number in "${!words[@]}"; do
  [ -e "${words[$number]}" ] || echo "$number"
done >absent-targets

if [ -s "$task/gpus" ]; then
  nvidia-smi --query-gpu=gpu_name,driver_version --format=csv,noheader >gpus || : >gpus
  # Apart, since older drivers refuse the whole query over this field.
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader >capabilities 2>/dev/null || : >capabilities
  [ ! -r /dev/kfd ] || [ ! -w /dev/kfd ] || echo yes >amd
fi
echo yes >ended
