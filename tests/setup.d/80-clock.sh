# libfaketime shows one daemon another time, so that no test sets the system's clock.
need_debian faketime faketime
