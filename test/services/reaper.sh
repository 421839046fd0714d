# Outlives the process that started it. Reads "watch GROUP SIGNAL" and "forget GROUP" until that process is gone,
# however it ended, then ends the process groups still watched and removes the directory $1.
trap '' INT TERM HUP
signals=()
while read -r action group signal; do
  if [ "$action" = watch ]; then signals[group]=$signal; else unset 'signals[group]'; fi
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
rm -rf -- "$1"
