# Makes an authority, and one certificate for every server and client, in the current folder.
set -eu
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
names=DNS:cache,DNS:broker,DNS:rpc,DNS:nats,DNS:documents,DNS:lenient,DNS:pinned,DNS:db
openssl req -x509 $key -subj /CN=shop -keyout ca.key -out ca.crt
openssl req $key -subj /CN=any -addext "subjectAltName=$names" -keyout any.key |
    openssl x509 -req -copy_extensions copy -CA ca.crt -CAkey ca.key -out any.crt
cat any.crt any.key >any.pem
chmod a+r any.*
