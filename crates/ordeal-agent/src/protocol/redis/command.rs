//! What Redis's commands do, and where their keys are.

use ordeal_secrets::secret_at;

use super::resp::number;
use crate::protocol::digest::Digest;
use crate::protocol::excerpt::{self, MAX_PART};
use crate::protocol::reader::{is_one_of, prefix};
use crate::protocol::shape::{identifier, phrase, shape};
use crate::protocol::{Call, Effect, Protocol};

const HANDSHAKES: &str = "AUTH HELLO PING ECHO SELECT QUIT RESET CLIENT INFO COMMAND CONFIG CLUSTER SENTINEL ROLE \
                          READONLY READWRITE ASKING SCRIPT UNWATCH TIME";
pub(super) const SUBSCRIPTIONS: &str =
    "SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE";
const READS: &str = "GET MGET GETRANGE STRLEN EXISTS TYPE TTL PTTL EXPIRETIME PEXPIRETIME KEYS SCAN DBSIZE RANDOMKEY \
    DUMP OBJECT MEMORY WATCH WAIT WAITAOF GETBIT BITCOUNT BITPOS PFCOUNT HGET HMGET HGETALL HKEYS HVALS HLEN \
    HEXISTS HSTRLEN HSCAN HRANDFIELD LLEN LRANGE LINDEX LPOS SCARD SMEMBERS SISMEMBER SMISMEMBER SRANDMEMBER SSCAN \
    SINTER SINTERCARD SUNION SDIFF ZCARD ZCOUNT ZLEXCOUNT ZSCORE ZMSCORE ZRANK ZREVRANK ZRANGE ZREVRANGE \
    ZRANGEBYSCORE ZREVRANGEBYSCORE ZRANGEBYLEX ZREVRANGEBYLEX ZRANDMEMBER ZSCAN ZUNION ZINTER ZDIFF XLEN XRANGE \
    XREVRANGE XREAD XPENDING XINFO GEOPOS GEODIST GEOHASH GEOSEARCH PUBSUB EVAL_RO EVALSHA_RO FCALL_RO SORT_RO \
    SUBSTR LCS BITFIELD_RO GEORADIUS_RO GEORADIUSBYMEMBER_RO HTTL HPTTL HEXPIRETIME HPEXPIRETIME JSON.GET JSON.MGET \
    FT.SEARCH FT.AGGREGATE";
const BLOCKING: &str = "BLPOP BRPOP BRPOPLPUSH BLMOVE BLMPOP BZPOPMIN BZPOPMAX BZMPOP";
const SCRIPTS: &str = "EVAL EVALSHA EVAL_RO EVALSHA_RO FCALL FCALL_RO";
const WITH_SUBCOMMANDS: &str =
    "ACL CLIENT CLUSTER COMMAND CONFIG FUNCTION MEMORY OBJECT PUBSUB SCRIPT SENTINEL XGROUP XINFO";
/// Commands whose first argument is no key.
const KEYLESS: &str = "SCAN WAIT WAITAOF FLUSHDB FLUSHALL SWAPDB MIGRATE ACL FUNCTION";
/// Commands whose arguments can be credentials without a word to say so.
const SECRET: &str = "AUTH HELLO CONFIG ACL MIGRATE SENTINEL";
const LABELLED: &str = "XREAD XREADGROUP XAUTOCLAIM SCAN HSCAN SSCAN ZSCAN";

/// The subcommands of `CLUSTER` and `SENTINEL` with which a client finds its way.
const LOOK_UPS: &str = "INFO MYID MYSHARDID NODES SLOTS SHARDS LINKS KEYSLOT COUNTKEYSINSLOT GETKEYSINSLOT REPLICAS \
                        SLAVES MASTER MASTERS SENTINELS GET-MASTER-ADDR-BY-NAME CKQUORUM HELP";

const ANSWER_OK: &str = "SET SETEX PSETEX MSET HMSET LSET LTRIM RENAME FLUSHDB FLUSHALL";
const ANSWER_ONE: &str = "SETNX MSETNX DEL UNLINK EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST INCR INCRBY DECR DECRBY \
    APPEND HSET HSETNX HDEL HINCRBY LPUSH RPUSH LPUSHX RPUSHX LINSERT LREM SADD SREM SMOVE ZADD ZREM \
    ZREMRANGEBYSCORE ZREMRANGEBYRANK PFADD GEOADD XACK XDEL XTRIM PUBLISH SPUBLISH RENAMENX COPY";

/// A command in upper case and its arguments.
pub(super) struct Command<'a> {
    pub(super) verb: String,
    pub(super) arguments: &'a [&'a [u8]],
}

impl<'a> Command<'a> {
    pub(super) fn new(words: &'a [&'a [u8]]) -> Option<Self> {
        let (verb, arguments) = words.split_first()?;
        Some(Self { verb: keyword(verb), arguments })
    }

    pub(super) fn is(&self, verbs: &str) -> bool {
        // The lists are long, and a search rules most of them out quickly.
        verbs.contains(&self.verb) && is_one_of(&self.verb, verbs)
    }

    pub(super) fn is_known(&self) -> bool {
        [HANDSHAKES, SUBSCRIPTIONS, READS, BLOCKING, SCRIPTS, ANSWER_OK, ANSWER_ONE, "MULTI LPOP RPOP XADD"]
            .iter()
            .any(|verbs| self.is(verbs))
    }

    /// Whether its reply names each list in it, even an empty one.
    pub(super) fn is_labelled(&self) -> bool {
        self.is(LABELLED)
    }

    /// Whether requests and replies stop taking turns after it.
    pub(super) fn ends_framing(&self) -> bool {
        self.is("MONITOR SYNC PSYNC") || self.is("CLIENT") && self.position("REPLY") == Some(0)
    }

    pub(super) fn is_secret(&self) -> bool {
        self.is(SECRET)
    }

    pub(super) fn call(&self) -> Call {
        let effect = if self.administers() {
            Effect::Write
        } else if self.is(HANDSHAKES) || self.is(SUBSCRIPTIONS) {
            Effect::Handshake
        } else if self.is(READS) {
            Effect::Read
        } else {
            Effect::Write
        };
        let mut name = self.verb.clone();
        if let Some(subcommand) = self.arguments.first().filter(|_| self.is(WITH_SUBCOMMANDS)) {
            name = phrase(&name, &keyword(subcommand));
        }
        let name = phrase(&name, &self.key().map(shape).unwrap_or_default());
        let mut call = Call::new(Protocol::Redis, name, effect);
        call.variant = self.script();
        call.blocking = self.is(BLOCKING) || self.is("XREAD XREADGROUP") && self.position("BLOCK").is_some();
        if !self.is_secret() {
            self.describe(&mut call.detail);
            call.trace_id = self.arguments.iter().position(|word| *word == b"traceparent").map_or_else(
                || self.arguments.iter().find_map(|word| excerpt::find_trace_id(word)),
                |at| excerpt::trace_id(self.arguments.get(at + 1)?),
            );
        }
        call
    }

    /// What the server would probably answer, if that does not depend on stored data.
    pub(super) fn plausible_reply(&self) -> Option<&'static [u8]> {
        match self.verb.as_str() {
            "SET" if self.position("GET").is_some_and(|at| at > 1) => None,
            "ZADD" if self.position("INCR").is_some() => None,
            "XADD" => Some(b"$3\r\n1-1\r\n"),
            _ if self.is(ANSWER_OK) => Some(b"+OK\r\n"),
            _ => self.is(ANSWER_ONE).then_some(b":1\r\n"),
        }
    }

    /// Which script it runs, whether that is sent as text or by its SHA-1.
    fn script(&self) -> Option<String> {
        // Without the count of keys that follows it, the script was cut off by the look-ahead.
        let [script, _, ..] = self.arguments else { return None };
        match self.verb.as_str() {
            "EVAL" | "EVAL_RO" => Some(Digest::of(script).hex()),
            "EVALSHA" | "EVALSHA_RO" => {
                Some(prefix(script, 8).to_ascii_lowercase().escape_ascii().to_string())
            }
            "FCALL" | "FCALL_RO" => Some(identifier(prefix(script, 64))),
            _ => None,
        }
    }

    /// Whether a command that mostly sets up a connection changes the server instead.
    fn administers(&self) -> bool {
        let subcommand_is = |list| self.arguments.first().is_some_and(|word| is_one_of(word, list));
        match self.verb.as_str() {
            "CONFIG" => subcommand_is("SET REWRITE RESETSTAT"),
            "SCRIPT" => subcommand_is("FLUSH KILL"),
            "CLIENT" => subcommand_is("KILL PAUSE UNPAUSE UNBLOCK"),
            "CLUSTER" | "SENTINEL" => !subcommand_is(LOOK_UPS),
            _ => false,
        }
    }

    fn describe(&self, detail: &mut String) {
        match self.arguments.split_first().filter(|_| self.is(SCRIPTS)) {
            // The script is not shown, but it can warn of what follows its keys.
            Some((script, rest)) if secret_at(script).is_some() => {
                let keys = rest.first().and_then(|count| number(count)).unwrap_or(0);
                excerpt::add(detail, "", &join(rest.get(..=keys.min(32)).unwrap_or_default()));
                excerpt::hide(detail);
            }
            Some((_, rest)) => excerpt::add(detail, "", &join(rest)),
            None => excerpt::add(detail, "", &join(self.arguments)),
        }
    }

    fn key(&self) -> Option<&'a [u8]> {
        let at = match self.verb.as_str() {
            _ if self.is(HANDSHAKES) || self.is(KEYLESS) => return None,
            _ if self.is(SCRIPTS) => number(self.arguments.get(1)?).filter(|&keys| keys > 0).map(|_| 2)?,
            "XREAD" | "XREADGROUP" => self.position("STREAMS")? + 1,
            "BLMPOP" | "BZMPOP" => 2,
            "LMPOP" | "ZMPOP" | "SINTERCARD" | "ZUNION" | "ZINTER" | "ZDIFF" | "BITOP" => 1,
            _ => usize::from(self.is(WITH_SUBCOMMANDS)),
        };
        // Clients such as Sidekiq shuffle the queues that they wait on.
        if self.is("BLPOP BRPOP BZPOPMIN BZPOPMAX") {
            return self.arguments.split_last()?.1.iter().min().copied();
        }
        self.arguments.get(at).copied()
    }

    fn position(&self, option: &str) -> Option<usize> {
        self.arguments.iter().position(|word| is_one_of(word, option))
    }
}

/// The first words as one text, with `?` for those that are binary.
pub(super) fn join(words: &[&[u8]]) -> Vec<u8> {
    let shown = words.iter().take(32).map(|word| prefix(word, MAX_PART));
    shown.map(|word| if excerpt::is_text(word) { word } else { b"?" }).collect::<Vec<_>>().join(&b' ')
}

fn keyword(word: &[u8]) -> String {
    let word = prefix(word, 64).to_ascii_uppercase();
    match std::str::from_utf8(&word) {
        Ok(word) if word.bytes().all(|byte| byte.is_ascii_alphabetic() || b"._-".contains(&byte)) => {
            word.to_owned()
        }
        _ => identifier(&word),
    }
}
