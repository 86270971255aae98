//! HTTP as clients use it: keep-alives, compression, browsers and HTTP/2.
