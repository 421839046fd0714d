# Outlives the process that started it. Reads "watch GROUP SIGNAL", "forget GROUP" and "remove PATH" until that
# process is gone, however it ended. Then it ends the process groups still watched, and removes $1 and those paths.
trap '' INT TERM HUP
signals=()
paths=("$1")
while read -r action rest; do
  case $action in
    watch) signals[${rest% *}]=${rest#* } ;;
    forget) unset "signals[$rest]" ;;
    remove) paths+=("$rest") ;;
  esac
done

for group in "${!signals[@]}"; do
  kill -s "${signals[group]}" -- "-$group"
  kill -s CONT -- "-$group"
done
for group in "${!signals[@]}"; do
  for _ in {1..50}; do
    kill -0 -- "-$group" || continue 2
    sleep 0.1
  done
  kill -s KILL -- "-$group"
done
rm -rf -- "${paths[@]}"
