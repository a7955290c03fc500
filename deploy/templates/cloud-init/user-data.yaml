#cloud-config
write_files:
@FILES@runcmd:
  - [@FOLDER@/first-boot.sh]
