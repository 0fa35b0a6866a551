# Prints `rows` rows of a made-up click log. Each user and each ad has a taste and a pull, and a click depends on both.
function skewed(count) { return int(count * rand() ^ 3) }

BEGIN {
  srand(1)
  for (i = 0; i < 5000; i++) {
    user_pull[i] = rand() - 0.5; user_taste[i] = rand() - 0.5
    ad_pull[i] = rand() - 0.5; ad_taste[i] = rand() - 0.5
  }
  split("phone tablet desktop", devices)
  print "user_id,ad_id,device,hour,price,label"
  for (row = 0; row < rows; row++) {
    user = skewed(5000); ad = skewed(800); device = 1 + int(3 * rand()); hour = int(24 * rand()); price = 1 + 99 * rand() ^ 2
    logit = 2 * user_pull[user] + 3 * ad_pull[ad] + 10 * user_taste[user] * ad_taste[ad]
    logit += (hour >= 18) - price / 50 - 0.4 * device
    printf "%d,%d,%s,%d,%.2f,%d\n", user, ad, devices[device], hour, price, rand() < 1 / (1 + exp(-logit))
  }
}
