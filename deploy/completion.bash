# Completes weir's commands and options from its own help. In zsh, run bashcompinit first.
# shellcheck shell=bash disable=SC2207

_weir() {
  local program=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]} words=
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --target) words="systemd cloud-init kubernetes slurm" ;;
    --device) words="auto cpu cuda" ;;
    --log-level) words="debug info warning error" ;;
    --log-format) words="text json" ;;
    *)
      if ((COMP_CWORD == 1)); then
        words="--help --version $("$program" --help | sed -n '/^Subcommands:/,$s/^  \([a-z]\+\) .*/\1/p')"
      elif [[ $current == -* ]]; then
        words=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-.,\)\?\(--[a-z-]\+\).*/\2/p')
      fi
      ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}

complete -o default -F _weir weir
